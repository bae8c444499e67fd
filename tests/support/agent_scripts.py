"""What the scripted model says in the tests that every API goes through, in the fixture template's form."""

SCHEMA = {"type": "object", "properties": {"path": {"type": "string"}, "line": {"type": "integer"}}}
THOUGHT = ["Let me ", "see.\n</th", "ink>\n\n"]
FIRST_CALL = [
    "<tool_call>\n<function=re",
    "ad>\n<parameter=path>\na",
    ".c\n</parameter>\n</function>\n</tool_call>",
]
SECOND_CALL = ["\n<tool_call>\n<function=read>\n<parameter=line>\n7\n</parameter>\n</function>\n</tool_call>"]
