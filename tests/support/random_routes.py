"""Random matches, from so few words that they often overlap."""

HOSTS = ["example", "a.example", "b.example", "x.a.example", "y.x.a.example", "other.test"]
PATTERNS = [*HOSTS[1:4], "*.example", "*.a.example"]
SEGMENTS = ["a", "b", "ab", "A", "a.b", "a;v=1", "a%20b"]
ODD_SEGMENTS = ["", ".", "..", "%61", "%2e", "%2E%2e", "%7e", "a%2Fb", "a%5cb", "a\\b", "%2561"]
VALUES = ["1", "12", "a+b", "a%2Bb"]


def random_match(rng, regexes=True):
    def values(names):
        kinds = [{"value": value} for value in VALUES]
        kinds += [{"type": "RegularExpression", "value": "1.?"}] * regexes
        return [{"name": name, **rng.choice(kinds)} for name in names if rng.random() < 0.15]

    plain = "/" + "/".join(rng.choices(SEGMENTS, k=rng.randrange(3)))
    slash = "/" if plain != "/" and rng.random() < 0.2 else ""
    path = rng.choices(
        [
            {"value": plain + slash},
            {"type": "Exact", "value": plain + slash},
            {"type": "RegularExpression", "value": rng.choice(["/a.", "/[ab]/.*", ".*/b", "/~"])},
        ],
        [6, 2, regexes],
    )[0]
    method = {"method": rng.choice(["GET", "POST"])} if rng.random() < 0.2 else {}
    return {"path": path, "headers": values(["X-A", "x-b"]), "queryParams": values("qQ"), **method}
