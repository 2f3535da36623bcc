"""How much delay a policy bears: its falls under a profile at several scales, and under constant delays."""
