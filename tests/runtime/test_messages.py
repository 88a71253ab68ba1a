import pickle

from bayesmix.runtime.messages import Field, Message


def test_fields_survive_an_error_a_pickle_and_a_longer_message():
    error = pickle.loads(pickle.dumps(ValueError(Message("Try ", Field("prior", "auto"), "."))))
    message = Message("a.csv: ", error)
    assert message == "a.csv: Try prior='auto'."
    assert message.worded(lambda field: f"--{field.name} {field.value}") == "a.csv: Try --prior auto."


def test_text_that_looks_like_an_argument_is_left_alone():
    message = Message(ValueError("Column \"prior='auto'\" is empty."))
    assert message.worded(lambda field: "changed") == "Column \"prior='auto'\" is empty."
