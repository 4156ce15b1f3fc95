"""Call stacks: tables that the inspector builds, and the drain's walk along them."""
