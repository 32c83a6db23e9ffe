import html
import re

ODD_NAMES = [
    "<script>alert(1)</script>.txt",
    '"><img src=x onerror=alert(1)>.txt',
    "[x](javascript:alert(1)).txt",
    "=1+1.txt",
    "$x {{ 7 }} &amp; `a` **b** www.example.com.txt",
]
PLANTED = "img[src=x], a[href^='javascript:'], a[href*='example.com'], script:text-is('alert(1)')"


class Visit:
    """A browser tab that blocks outside requests, and keeps them and every error in `faults`."""

    def __init__(self, context, allowed):
        self.faults, prefixes = [], ("file:", *(f"{address}/" for address in allowed))
        context.set_default_timeout(120_000)
        context.route(lambda url: not url.startswith(prefixes), self._block)
        context.on("console", lambda said: said.type == "error" and self.faults.append(said.text))
        context.on("weberror", lambda raised: self.faults.append(str(raised.error)))
        context.on("dialog", self._dismiss)
        self.page = context.new_page()

    def _block(self, route):
        self.faults.append(f"request to {route.request.url}")
        route.abort()

    def _dismiss(self, dialog):
        self.faults.append(f"dialog {dialog.message}")
        dialog.dismiss()


def assert_shown_as_text(page, names=ODD_NAMES):
    text = page.text_content("body")
    assert [name for name in names if name not in text] == []
    assert page.locator(PLANTED).count() == 0


def text_of(path, section=None):
    """What a page, or one section of it, says."""
    markup = path.read_text(encoding="utf-8").partition("<body>")[2].rpartition("<script>")[0]
    if section:
        markup = markup.partition(f'id="{section}">')[2].partition("</section>")[0]
    markup = re.sub("</?(code|mark|wbr)>", "", markup)
    return html.unescape(" ".join(re.sub("<[^>]*>", " ", markup).split()))
