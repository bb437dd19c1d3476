"""What was known when. This is the only place with the as-of rule."""
