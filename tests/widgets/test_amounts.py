from PySide6.QtCore import Qt

from elbowroom.app.common.units import MIB


def test_the_fields_take_what_the_command_line_does(user, hollow):
    user.open(hollow("qwen3-1.7b"))
    step = user.wizard.plan

    def enter(box, text):
        box.lineEdit().selectAll()
        user.qtbot.keyClicks(box, text)
        user.qtbot.keyClick(box, Qt.Key.Key_Return)
        return user.wait_for_plan()

    assert enter(step.sliders.tokens, "12K").settings.context.size == 12288
    assert enter(step.sliders.tokens, "lots").settings.context.size == 12288
    assert step.sliders.tokens.text() == "12,288 tokens"
    assert enter(step.advanced.reserve, "1.5 GiB").situation.goal.reserve == 1536 * MIB
    assert step.advanced.reserve.text() == "1,536 MiB"
    assert enter(step.advanced.reserve, "auto").situation.goal.reserve is None
