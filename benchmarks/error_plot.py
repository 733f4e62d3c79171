"""Draws each kernel's error as a dot, one row for each family."""

WIDTH, LEFT, TOP, ROW = 820, 210, 34, 26
# Errors beyond this are drawn at the edge.
REACH = 0.4
OURS, THEIRS = 'fill="#0072b2" fill-opacity=".75"', 'fill="none" stroke="#d55e00"'


def draw(
    chip: str, families: dict[str, tuple[list[float], list[float]]], other: str
) -> str:
    """Each family has cyclelens's errors, then those that `other` names."""
    bottom = TOP + ROW * len(families)

    def x(error: float) -> int:
        share = (max(-REACH, min(REACH, error)) + REACH) / (2 * REACH)
        return round(LEFT + share * (WIDTH - LEFT - 30))

    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {bottom + 44}" '
        'font-family="sans-serif" font-size="12">',
        '<rect width="100%" height="100%" fill="white"/>',
        f'<circle cx="{LEFT}" cy="16" r="3.5" {OURS}/>',
        f'<text x="{LEFT + 10}" y="20">cyclelens</text>',
        f'<circle cx="{LEFT + 100}" cy="16" r="3" {THEIRS}/>',
        f'<text x="{LEFT + 110}" y="20">{other}</text>',
        f'<text x="{x(0)}" y="{bottom + 36}" text-anchor="middle">'
        f"estimated time against measured time on {chip} (larger errors stand at the edge)</text>",
    ]
    for percent in range(-40, 41, 10):
        at, colour = x(percent / 100), "#ddd" if percent else "#555"
        parts.append(f'<path d="M{at} {TOP}V{bottom}" stroke="{colour}"/>')
        parts.append(
            f'<text x="{at}" y="{bottom + 16}" text-anchor="middle">{percent:+}%</text>'
        )
    for row, (name, (ours, theirs)) in enumerate(families.items()):
        y = TOP + ROW * row + ROW // 2
        parts.append(
            f'<text x="{LEFT - 12}" y="{y + 4}" text-anchor="end">{name}</text>'
        )
        parts += [f'<circle cx="{x(e)}" cy="{y + 4}" r="3" {THEIRS}/>' for e in theirs]
        parts += [f'<circle cx="{x(e)}" cy="{y - 4}" r="3.5" {OURS}/>' for e in ours]
    return "\n".join([*parts, "</svg>\n"])
