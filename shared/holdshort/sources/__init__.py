"""What the sources share: they follow another system, and publish it as change events."""
