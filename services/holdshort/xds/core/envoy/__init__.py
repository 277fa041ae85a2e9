"""Stage 3: encodes the IR as Envoy's resources."""
