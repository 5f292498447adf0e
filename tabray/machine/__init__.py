"""What this machine has, and how much of it tabray takes."""
