"""The stable codes that come with a state, by the part that gives them."""
