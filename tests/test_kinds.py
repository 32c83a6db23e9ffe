from batchwright.testing import KindTests


class TestMidi(KindTests):
    kind = "midi"


class TestConversations(KindTests):
    kind = "conversations"


class TestChange(KindTests):
    kind = "change"
