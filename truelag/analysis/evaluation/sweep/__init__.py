"""Find how much delay a policy tolerates, from its falls under scaled profiles and under constant delays."""
