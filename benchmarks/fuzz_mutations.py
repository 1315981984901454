"""Changing whole values in JSON, which gets past the syntax where changing bytes does not."""

import json

ODD = [None, True, 0, -1, 0.5, 1e308, 5e-324, 2**63, 10**400, [], {}, [[]], [None], {"": {}}]
ODD += [
    "",
    "*",
    "\0",
    "\ud800",
    "İß",
    "NaN",
    "1e999999999",
    "-0",
    "9" * 5000,
    "0/s",
    "[",
    "http://[",
    "../..",
]


def places(value):
    """Each holder and key in a JSON value."""
    if isinstance(value, dict | list):
        for key in list(value) if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places(value[key])


def reshaped(data, chance):
    """JSON with one member changed."""
    document = json.loads(data)
    found = list(places(document))
    (holder, key), (other, other_key) = chance.choice(found), chance.choice(found)
    value = json.loads(json.dumps(chance.choice([chance.choice(ODD), other[other_key]])))
    if chance.random() < 0.15:
        del holder[key]
    elif isinstance(holder, dict) and chance.random() < 0.2:
        holder[str(chance.choice([other_key, value]))] = holder[key]
    else:
        holder[key] = value
    return json.dumps(document).encode()
