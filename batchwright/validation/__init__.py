"""From measurements to a verdict: judging, grouping and splitting."""
