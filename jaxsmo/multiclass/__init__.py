"""What is built from two-class fits: one machine for each pair of classes, their votes, and probabilities."""
