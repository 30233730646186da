from qcluster.wire.errors import AmqpError, Reply


def test_reply_text_starts_with_the_name_of_the_code():
    assert AmqpError(Reply.NOT_FOUND, "no queue 'q'").text == "NOT_FOUND - no queue 'q'"


def test_reply_text_is_cut_between_characters_to_fit_a_shortstr():
    assert AmqpError(Reply.NOT_FOUND, "é" * 300).text == "NOT_FOUND - " + "é" * 121


def test_reply_text_is_valid_utf8_even_when_it_quotes_a_name_that_is_not():
    assert AmqpError(Reply.NOT_FOUND, "q\udcff").text == "NOT_FOUND - q?"


def test_only_hard_errors_close_the_connection():
    soft = {code for code in Reply if not AmqpError(code, "").closes_connection}
    assert soft == {200, 311, 312, 313, 403, 404, 405, 406}
