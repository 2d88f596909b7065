"""Read a receipt's page: the signed JSON in it, and what it shows."""

from html.parser import HTMLParser

PAGE_MARK = "rescind-page"


class Page(HTMLParser):
    def __init__(self, html: str) -> None:
        super().__init__()
        self.made_by: str | None = None
        """A digest of the code that drew it. The first release left none."""
        self.blocks: list[str] = []
        self.content: list[object] = []
        """Its elements and words, without the layout of the file, which a browser changes when it saves one."""
        self._is_in_block = False
        self.feed(html)

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        named = dict(attrs)
        self.content.append((tag, named))
        if named.get("name") == PAGE_MARK:
            self.made_by = named.get("content")
        if tag == "pre":
            self._is_in_block = True
            self.blocks.append("")

    def handle_endtag(self, tag: str) -> None:
        self._is_in_block &= tag != "pre"

    def handle_data(self, data: str) -> None:
        self.content += data.split()
        if self._is_in_block:
            self.blocks[-1] += data


def is_page(text: str) -> bool:
    return text.lstrip().startswith("<")


def embedded_json(html: str) -> str:
    if len(blocks := Page(html).blocks) != 1:
        raise ValueError("the page does not hold one signed document")
    return blocks[0]
