from docs import make_settings
from rlctl.config import presets


def test_the_page_of_settings_is_up_to_date():
    written = (make_settings.DOCS / "settings.md").read_text("utf-8")
    assert written == make_settings.page(), "Run: python docs/make_settings.py"


def test_every_setting_has_a_paragraph():
    page = make_settings.page()
    keys = {".".join(key.split(".")[:2]) for key in presets.known_keys()}
    assert {key for key in keys if f"**`{key}`**" not in page} == {*presets.GROUPS, "algo.name"}
    assert "\\\n\n" not in page
