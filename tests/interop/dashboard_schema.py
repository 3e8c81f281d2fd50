"""Fails unless each dashboard survives a trip through Grafana's own models unchanged.

The models drop what they do not know, and so any misspelt key shows.
"""

import json
import pathlib
import sys

from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.cog.plugins import register_default_plugins
from grafana_foundation_sdk.models import dashboard, units


def assert_kept(ours, theirs, place):
    if isinstance(ours, dict):
        for key, value in ours.items():
            assert key in theirs, f"{place}.{key} is not in the schema"
            assert_kept(value, theirs[key], f"{place}.{key}")
    elif isinstance(ours, list):
        for index, (own, other) in enumerate(zip(ours, theirs, strict=True)):
            assert_kept(own, other, f"{place}[{index}]")
    else:
        assert ours == theirs, place


register_default_plugins()
known_units = [
    value for name, value in vars(units).items() if not name.startswith("_")
]
for path in sys.argv[1:]:
    text = pathlib.Path(path).read_text()
    model = dashboard.Dashboard.from_json(json.loads(text))
    assert_kept(json.loads(text), json.loads(JSONEncoder().encode(model)), path)
    for panel in model.panels:
        if isinstance(panel, dashboard.Panel):
            assert type(panel.options).__name__ == "Options", panel.title
            assert panel.field_config.defaults.unit in known_units, panel.title
            assert all(type(query).__name__ == "Dataquery" for query in panel.targets)
    print(model.title)
