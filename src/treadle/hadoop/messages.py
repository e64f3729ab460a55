"""Hadoop's message classes, by name: `pb.Resource(memory=1024)`. Enums may be given by the names of their values.

They come from `protos/descriptors.bin`, which `make protos` compiles from the files beside it.
"""

from importlib.resources import files
from types import SimpleNamespace
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

Message = Any


def _load() -> SimpleNamespace:
    compiled = files("treadle.hadoop").joinpath("protos/descriptors.bin").read_bytes()
    pool, names = descriptor_pool.DescriptorPool(), dict[str, object]()
    for proto in descriptor_pb2.FileDescriptorSet.FromString(compiled).file:
        file = pool.AddSerializedFile(proto.SerializeToString())
        names |= {name: message_factory.GetMessageClass(kind) for name, kind in file.message_types_by_name.items()}
    return SimpleNamespace(**names)


pb = _load()


def name_of(message: Message, field: str) -> str:
    """The name of the value that an enum field holds."""
    return str(message.DESCRIPTOR.fields_by_name[field].enum_type.values_by_number[getattr(message, field)].name)
