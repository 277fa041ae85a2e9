"""From a change event to a request served. Needs traefik and wrk on PATH."""
