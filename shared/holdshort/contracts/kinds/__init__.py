"""The resource kinds: their fields as frozen structs, and the checks that types cannot make."""
