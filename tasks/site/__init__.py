"""What runs at a site that keeps its own data, and how it joins a coordinator."""
