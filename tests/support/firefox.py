"""An exported page in the system's Firefox, which Playwright cannot drive."""

import contextlib
import json
import shutil
import subprocess

from marionette_driver import By
from marionette_driver.keys import Keys
from marionette_driver.marionette import Marionette

from tests.support.checks import wait_until

_PREFERENCES = {
    "marionette.port": 0,  # It then writes the port that it got into the profile.
    "network.dns.disabled": True,  # Or it would call home.
    "browser.download.folderList": 2,
}
_NOTE_ERRORS = """
    window.troubles = [];
    addEventListener("error", (event) => troubles.push(event.message));
    addEventListener("securitypolicyviolation", (event) => troubles.push(event.violatedDirective));
"""


def find_firefox():
    return shutil.which("firefox-esr") or shutil.which("firefox")


@contextlib.contextmanager
def firefox(folder):
    """Start it with `folder` as its home, its profile and the place for its downloads."""
    preferences = _PREFERENCES | {"browser.download.dir": str(folder)}
    lines = (f"user_pref({json.dumps(k)}, {json.dumps(v)});\n" for k, v in preferences.items())
    (folder / "user.js").write_text("".join(lines))
    command = find_firefox(), "--headless", "--marionette", "--no-remote", "--profile", folder
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, env={"HOME": folder, "TZ": "UTC"}, **quiet) as process:
        try:
            port = folder / "MarionetteActivePort"
            wait_until(lambda: port.exists() and port.read_text())
            driver = Marionette("127.0.0.1", port=int(port.read_text()))
            driver.start_session()
            driver.set_window_rect(width=1366, height=900)
            yield driver
        finally:
            process.terminate()


class FirefoxPage:
    def __init__(self, driver, url):
        self.driver = driver
        driver.navigate("about:blank")
        driver.navigate(url)
        wait_until(lambda: self.run("return document.body.dataset.state"))
        self.state = self.run("return document.body.dataset.state")
        self.run(_NOTE_ERRORS)

    def run(self, script, *arguments):
        return self.driver.execute_script(script, arguments, sandbox=None)

    def find(self, selector):
        return self.driver.find_element(By.CSS_SELECTOR, selector)

    def text(self, selector):
        return " ".join(self.find(selector).get_property("innerText").split())

    def click(self, label):
        self.driver.find_element(By.XPATH, f"//button[normalize-space()='{label}']").click()

    def press(self, *keys, on=".flames"):
        self.find(on).send_keys("".join(getattr(Keys, key, key) for key in keys))

    def drag(self, selector, *points):
        """Press at the first point and release at the last, each as shares of width and height."""
        self.run("arguments[0].scrollIntoView({block: 'center'})", element := self.find(selector))
        width, height = element.rect["width"], element.rect["height"]
        mouse = self.driver.actions.sequence("pointer", "mouse", {"pointerType": "mouse"})
        for at, (across, down) in enumerate(points):
            mouse.pointer_move(
                int(width * (across - 0.5)), int(height * (down - 0.5)), origin=element
            )
            if at == 0:
                mouse.pointer_down()
        mouse.pointer_up().perform()

    def colors(self, selector):
        """Return how many colours a canvas has."""
        return self.run(
            """const {width, height} = arguments[0];
            const {data} = arguments[0].getContext("2d").getImageData(0, 0, width, height);
            return new Set(new Uint32Array(data.buffer)).size""",
            self.find(selector),
        )
