import re
import textwrap
from pathlib import Path

from exporter.outputs import create_output
from exporter.settings import load_settings


def test_each_example_is_valid_and_each_type_has_one(tmp_path):
    page = (Path(__file__).parents[2] / "docs/outputs.rst").read_text()
    types = set()
    for example in re.findall(r"code-block:: yaml\n\n((?:   .*\n)+)", page):
        (tmp_path / "config.yaml").write_text(textwrap.dedent(example))
        settings = load_settings({"app_config": tmp_path / "config.yaml"})
        for config in settings.outputs:
            create_output(config, settings).close_connections()
            types.add(config.type)
    assert types == {"file", "http", "splunk_hec", "elasticsearch", "s3"}
