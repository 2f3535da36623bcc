"""Estimate one clock against another from timestamps."""
