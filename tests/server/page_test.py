"""The page and the report, in headless Chromium. Screenshots go to build/screenshots."""

import base64
import os
import shutil

import onnx
import pytest
from selenium import webdriver
from selenium.webdriver.common.by import By
from selenium.webdriver.common.keys import Keys
from selenium.webdriver.support.select import Select

from support import networks
from support.service import ROOT, eventually

HOSTILE = ["<script>document.title='hacked'</script>", "'><img src=x onerror=alert(1)>", "a*", "ab"]
DROP = """
const files = new DataTransfer();
for (const [name, text] of arguments[0])
  files.items.add(new File([Uint8Array.from(atob(text), (c) => c.charCodeAt(0))], name));
document.body.dispatchEvent(new DragEvent("drop", {dataTransfer: files, bubbles: true}));
"""


class Browser(webdriver.Chrome):
    def one(self, selector):
        return self.find_element(By.CSS_SELECTOR, selector)

    def texts(self, selector):
        script = "return [...document.querySelectorAll(arguments[0])].map((e) => e.textContent)"
        return self.execute_script(script, selector)

    def bits(self):
        return self.texts(".bits .chip")

    def wait_for(self, status):
        eventually(lambda: status in self.one("#status").text or self.one("#error").text)
        assert self.one("#error").text == ""

    def visit(self, server):
        self.get(server.url)
        eventually(lambda: "generic" in self.texts("[name=target] option"))

    def drop(self, files):
        encoded = [[name, base64.b64encode(content).decode()] for name, content in files.items()]
        self.execute_script(DROP, encoded)

    def shoot(self, name):
        (ROOT / "build/screenshots").mkdir(exist_ok=True)
        self.save_screenshot(ROOT / f"build/screenshots/{name}.png")


@pytest.fixture(scope="module")
def browser():
    driver = shutil.which("chromedriver")
    if not driver and not os.environ.get("CI"):
        pytest.skip("install Chromium and its chromedriver")
    options = webdriver.ChromeOptions()
    for flag in ("headless", "no-sandbox", "disable-dev-shm-usage", "window-size=1440,1240"):
        options.add_argument(f"--{flag}")
    options.set_capability("goog:loggingPrefs", {"browser": "SEVERE"})
    with Browser(options, webdriver.ChromeService(driver or "chromedriver")) as started:
        yield started


def test_the_example_can_be_dragged_pinned_and_downloaded_by_keyboard(browser, server, tmp_path):
    downloads = {"behavior": "allow", "downloadPath": str(tmp_path)}
    browser.execute_cdp_cmd("Browser.setDownloadBehavior", downloads)
    browser.visit(server)
    browser.one("#example").send_keys(Keys.ENTER)
    browser.wait_for("Done")
    browser.shoot("page")
    layers = len(browser.bits())
    assert len(set(browser.bits())) > 1

    browser.one("#slider-weights").send_keys(Keys.HOME)
    eventually(lambda: browser.bits() == ["2"] * layers)
    assert not browser.one("#downloads").is_displayed()

    pin = browser.one(".bits select")
    label = pin.accessible_name
    pin.send_keys(Keys.END)
    eventually(lambda: "the nearest value that can be met" in browser.one("#error").text)
    browser.one("#slider-weights").send_keys(Keys.PAGE_UP * 5)
    eventually(lambda: browser.bits()[0] == "float" and browser.one("#error").text == "")
    browser.one("#run").send_keys(Keys.ENTER)
    browser.wait_for("Done")
    browser.one("#downloads button").send_keys(Keys.ENTER)

    eventually((tmp_path / "model.onnx").exists)
    constants = {c.name: c.data_type for c in onnx.load(tmp_path / "model.onnx").graph.initializer}
    assert constants[browser.one(".bits").get_attribute("data-weight")] == onnx.TensorProto.FLOAT

    browser.one(".bits select").send_keys(Keys.HOME)
    eventually(lambda: browser.bits()[0] != "float")
    assert browser.switch_to.active_element.accessible_name == label


def test_dropped_files_are_planned_and_their_names_stay_text(browser, server, small):
    browser.visit(server)
    browser.get_log("browser")
    model = networks.residual(HOSTILE).SerializeToString()
    browser.drop({"net.onnx": model, "samples.npy": small["calib"]})
    browser.one("#run").click()
    browser.wait_for("Done")

    Select(browser.find_elements(By.CSS_SELECTOR, ".bits select")[2]).select_by_value("float")

    eventually(lambda: "float" in browser.bits())
    assert [bits == "float" for bits in browser.bits()] == [False, False, True, False]
    assert browser.texts("tr:not(.plain) bdi") == HOSTILE
    assert browser.texts("#view script, #view img, #view .warnings") == []
    assert (browser.title, browser.get_log("browser")) == ("quantplan", [])


def test_the_page_asks_for_the_token_shows_errors_and_can_cancel(browser, serve):
    browser.get(serve(token="open-sesame").url)
    eventually(browser.one("dialog").is_displayed)
    browser.switch_to.active_element.send_keys("open-sesame", Keys.ENTER)
    eventually(lambda: "generic" in browser.texts("[name=target] option"))

    browser.drop({"notes.pdf": b"not a model"})
    browser.one("#run").click()
    assert "ONNX" in eventually(lambda: browser.one("#error").text)

    browser.drop({"slow.onnx": networks.laborious()})
    browser.one("#run").click()
    eventually(lambda: browser.one("#progress").get_dom_attribute("value"))
    browser.one("#cancel").click()
    assert "cancelled" in eventually(lambda: browser.one("#error").text)


def test_the_page_says_when_a_target_cannot_be_deployed(browser, server):
    browser.visit(server)
    assert browser.one("#caveat").text == ""

    browser.one("[name=target]").send_keys("imx500")

    assert "Sony's converter refuses" in eventually(lambda: browser.one("#caveat").text)


def test_a_report_of_500_long_names_reads_well_offline(browser, cli, folder):
    path = "/backbone/encoder/stage_{0}/residual_block_{0}/feed_forward/intermediate_dense/Gemm"
    names = [*HOSTILE, *(path.format(i) for i in range(495)), "x" * 300]
    onnx.save(networks.residual(names), folder / "deep.onnx")
    flags = ["--target=generic", "--effort=fast", "--max-weights=55%", "-o", "out"]
    assert cli("plan", "deep.onnx", *flags).returncode == 0

    browser.get((folder / "out/report.html").as_uri())
    browser.shoot("report")

    assert browser.texts("tr:not(.plain) bdi") == names
    assert browser.texts("script, img, link") == []
    assert "without --calib" in browser.one(".warnings").text
    assert "--max-weights" in browser.one(".costs").text
    assert "this plan" in browser.texts("svg text")
    shares = [float(text.rstrip("%")) for text in browser.texts(".share b")]
    assert browser.execute_script("return document.documentElement.scrollWidth <= innerWidth")
    browser.one("body").send_keys(Keys.TAB, Keys.ENTER)
    browser.shoot("report-layers")
    assert float(browser.texts("tr:target .share b")[0].rstrip("%")) == max(shares)


def test_size_and_time_have_budgets_of_their_own(browser, server):
    browser.visit(server)
    example = ROOT / "examples/fashion"
    browser.drop({name: (example / name).read_bytes() for name in ("model.onnx", "calib.npy")})
    browser.one("#run").click()
    browser.wait_for("Done")

    browser.one("#slider-size").send_keys(Keys.HOME)
    eventually(lambda: browser.bits().count("2") > len(browser.bits()) / 2)
    browser.one("[name=max_latency]").send_keys("1%", Keys.TAB)

    eventually(lambda: "No plan meets --max-latency" in browser.one("#error").text)


def test_a_gguf_and_a_text_can_be_dropped_pinned_and_downloaded(browser, server, tiny, tmp_path):
    downloads = {"behavior": "allow", "downloadPath": str(tmp_path)}
    browser.execute_cdp_cmd("Browser.setDownloadBehavior", downloads)
    browser.visit(server)
    browser.drop({name: (tiny / name).read_bytes() for name in ("tiny.gguf", "text.txt")})
    browser.execute_script("document.querySelector('[name=context]').value = 32")
    browser.one("[name=max_size]").send_keys("60%", Keys.ENTER)
    browser.wait_for("Done")
    browser.shoot("gguf")

    browser.one("#downloads button").click()
    eventually((tmp_path / "model.gguf").exists)
    assert (tmp_path / "model.gguf").read_bytes().startswith(b"GGUF")
    assert browser.one("#slider-size").is_displayed()
    assert not browser.one("#slider-ram").is_displayed()
    Select(browser.one(".bits select")).select_by_value("Q8_0")
    eventually(lambda: browser.bits()[0] == "Q8_0" and browser.texts(".bits small") == ["pinned"])
