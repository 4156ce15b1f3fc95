"""An exported page in a browser, read and worked as its user would."""

from tests.support.browser import NEXT_FRAME, new_tab, show

ROW_HEIGHT = 20
_NOTE_VIOLATIONS = """
    addEventListener("securitypolicyviolation", (event) => console.error(event.violatedDirective))
"""


class Page:
    """An open page. `troubles` gathers errors, dialogs, policy violations and further requests."""

    def __init__(self, browser, path, fragment=None, **options):
        self.path = path
        self.tab = tab = new_tab(browser, **options)
        self.troubles = troubles = []
        tab.add_init_script(_NOTE_VIOLATIONS)
        tab.on("pageerror", lambda error: troubles.append(error.stack))
        tab.on("console", lambda message: message.type == "error" and troubles.append(message.text))
        tab.on("dialog", lambda dialog: (troubles.append(dialog.message), dialog.dismiss()))
        tab.on(
            "request",
            lambda one: one.url.startswith((path.as_uri(), "blob:")) or troubles.append(one.url),
        )
        self.state = show(tab, path, fragment)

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
        parts = self.tab.locator("#selection :is(.name, .of-box > :not(.title))")
        return " ".join(" ".join(parts.all_inner_texts()).split())

    def is_in_view(self, selector):
        """Whether all of it is in the window, and not under the bar of the selection."""
        return self.tab.locator(selector).first.evaluate(
            """(element) => {
                const { top, bottom } = element.getBoundingClientRect();
                const bar = document.querySelector("#selection:not([hidden])");
                const isApart = bar && !bar.contains(element);
                const floor = isApart ? bar.getBoundingClientRect().top : innerHeight;
                return top >= 0 && bottom <= floor + 1;
            }"""
        )

    def drawn_texts(self, act):
        """Return the texts that the flame graph draws after an action."""
        self.tab.locator(".flames canvas").evaluate(
            """(canvas) => {
                window.drawn = [];
                canvas.getContext("2d").fillText = (text) => drawn.push(text);
            }"""
        )
        act()
        return self.tab.evaluate("drawn")

    def point(self, selector, across, down):
        """Moves the mouse to a share of the width, and some pixels from the top."""
        element = self.tab.locator(selector).first
        element.scroll_into_view_if_needed()
        self.tab.evaluate(NEXT_FRAME)  # A scroll hides the tooltip.
        element.hover(position={"x": element.bounding_box()["width"] * across, "y": down})

    def box(self, across, row):
        """Return the name in the tooltip at that place of the flame graph, if any."""
        self.point(".flames canvas", across, (row + 0.5) * ROW_HEIGHT)
        return self.text(".tooltip b") if self.tab.locator(".tooltip").is_visible() else None

    def pixel(self, across, row, down=2):
        """Return the red, green, blue and alpha of a pixel, by default above that row's text."""
        return self.tab.locator(".flames canvas").evaluate(
            """(canvas, [across, y]) =>
                [...canvas.getContext("2d").getImageData(canvas.width * across, y, 1, 1).data]""",
            [across, row * ROW_HEIGHT + down],
        )

    def drag(self, start, end):
        self.point(".strip", start, 40)
        self.tab.mouse.down()
        self.point(".strip", end, 40)
        self.tab.mouse.up()
