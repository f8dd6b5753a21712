"""Protobuf's message classes from a short description, so that no generated code is kept."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory


def message_classes(
    messages: Mapping[str, Sequence[str]], syntax: Literal["proto2", "proto3"]
) -> dict[str, Any]:
    """Each field is "number name type", and [type] is repeated."""
    field_type = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="messages.proto", syntax=syntax)
    for name, fields in messages.items():
        message = file.message_type.add(name=name)
        for number, field_name, written in map(str.split, fields):
            kind = written.strip("[]")
            field = message.field.add(name=field_name, number=int(number))
            field.label = field_type.LABEL_OPTIONAL if kind == written else field_type.LABEL_REPEATED
            if kind in messages:
                field.type, field.type_name = field_type.TYPE_MESSAGE, f".{kind}"
            else:
                field.type = getattr(field_type, f"TYPE_{kind.upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return {name: message_factory.GetMessageClass(pool.FindMessageTypeByName(name)) for name in messages}
