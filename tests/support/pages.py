"""An exported page in a browser, read and worked as its user would."""

from tests.support.browser import new_tab, show

ROW_HEIGHT = 20
_NOTE_VIOLATIONS = """
    addEventListener("securitypolicyviolation", (event) => console.error(event.violatedDirective))
"""


class Page:
    """An open page. `troubles` gathers errors, dialogs, policy violations and further requests."""

    def __init__(self, browser, path, **options):
        self.path = path
        self.tab = tab = new_tab(browser, **options)
        self.troubles = troubles = []
        tab.add_init_script(_NOTE_VIOLATIONS)
        tab.on("pageerror", lambda error: troubles.append(error.stack))
        tab.on("console", lambda message: message.type == "error" and troubles.append(message.text))
        tab.on("dialog", lambda dialog: (troubles.append(dialog.message), dialog.dismiss()))
        tab.on("request", lambda one: one.url != path.as_uri() and troubles.append(one.url))
        self.state = show(tab, path)

    def text(self, selector):
        return " ".join(self.tab.locator(selector).first.inner_text().split())

    def click(self, label):
        self.tab.get_by_role("button", name=label, exact=True).click()

    def sort_by(self, title):
        self.tab.locator("#symbols th button", has_text=title).click()

    def table(self, *titles):
        """Return each row's cells under these titles, keyed by its symbol."""
        headings, *rows = self.tab.locator("#symbols tr").evaluate_all(
            "(rows) => rows.map((row) => [...row.cells].map((cell) => cell.textContent))"
        )
        cells = [dict(zip(headings, row, strict=True)) for row in rows]
        return {row["Symbol"]: tuple(row[title] for title in titles) for row in cells}

    def figures(self):
        figures = self.tab.locator(".figure").all_inner_texts()
        return dict(reversed(figure.split("\n")) for figure in figures)

    def press(self, *keys, on=".flames"):
        """Press keys, and return what the flame graph says of the box at its cursor."""
        self.tab.locator(on).first.focus()
        for key in keys:
            self.tab.keyboard.press(key)
        return self.text("#flame .status")

    def point(self, selector, across, down):
        """Moves the mouse to a share of the width, and some pixels from the top."""
        element = self.tab.locator(selector).first
        element.hover(position={"x": element.bounding_box()["width"] * across, "y": down})

    def box(self, across, row):
        """Return the name in the tooltip at that place of the flame graph, if any."""
        self.point(".flames canvas", across, (row + 0.5) * ROW_HEIGHT)
        return self.text(".tooltip b") if self.tab.locator(".tooltip").is_visible() else None

    def pixel(self, across, row):
        """Return the red, green, blue and alpha of the pixel above that row's text."""
        return self.tab.locator(".flames canvas").evaluate(
            """(canvas, [across, y]) =>
                [...canvas.getContext("2d").getImageData(canvas.width * across, y, 1, 1).data]""",
            [across, row * ROW_HEIGHT + 2],
        )

    def drag(self, start, end):
        self.point(".strip", start, 40)
        self.tab.mouse.down()
        self.point(".strip", end, 40)
        self.tab.mouse.up()
