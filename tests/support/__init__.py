"""What the tests share: real servers, a user's NATS client, and sample documents."""
