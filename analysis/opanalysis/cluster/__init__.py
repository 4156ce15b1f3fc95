"""Many nodes as one profile: choosing them, merging them, and comparing them with each other."""
