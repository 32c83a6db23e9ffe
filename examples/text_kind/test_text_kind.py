from batchwright.testing import KindTests


class TestText(KindTests):
    kind = "text"
