"""Prints the table of docs/settings.rst: `python -m exporter.settings.reference`."""

from exporter.settings.declarations import DECLARATIONS


def render_table() -> str:
    rows = [("Name", "Default", "Meaning")]
    for name, declaration in DECLARATIONS.items():
        default = declaration.default and f"``{declaration.default}``"
        note = " YAML only." if declaration.is_file_only else ""
        rows.append((f"``{name}``", default, declaration.help + note))
    lines = [".. list-table::", "   :header-rows: 1", ""]
    for name, default, help_text in rows:
        lines += [f"   * - {name}", f"     - {default}".rstrip(), f"     - {help_text}"]
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    print(render_table(), end="")
