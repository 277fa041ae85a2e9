"""The pure logic of health aggregation. It knows no kind or service by name."""
