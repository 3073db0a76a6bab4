"""The protocol's messages, in a pool of their own, so that a client's copy can't clash with them.

Only the fields that Demur uses are declared. On the wire, a map is a list of keys with values.
"""

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

_Field = descriptor_pb2.FieldDescriptorProto

DATA_TYPES = {"TYPE_INT64": 9, "TYPE_FP32": 11, "TYPE_FP64": 12, "TYPE_STRING": 13}

# Each field is NUMBER:NAME:TYPE, with a star where it repeats.
_MESSAGES = {
    "Empty": "",
    "Flag": "1:value:bool",
    "Model": "1:name:string 2:version:string",
    "ServerMetadata": "1:name:string 2:version:string 3:extensions:string*",
    "ModelMetadata": "1:name:string 2:versions:string* 3:platform:string "
    "4:inputs:Tensor* 5:outputs:Tensor*",
    "ConfigResponse": "1:config:Config",
    "Config": "1:name:string 2:platform:string 4:max_batch_size:int32 5:input:ConfigInput* "
    "6:output:ConfigOutput*",
    "ConfigInput": "1:name:string 2:data_type:int32 4:dims:int64* 5:reshape:Reshape",
    "ConfigOutput": "1:name:string 2:data_type:int32 3:dims:int64* 5:reshape:Reshape",
    "Reshape": "1:shape:int64*",
    "Index": "1:models:IndexEntry*",
    "IndexEntry": "1:name:string 2:version:string 3:state:string 4:reason:string",
    "Parameter": "1:key:string 2:value:Value",
    "Value": "1:truth:bool 2:whole:int64 3:text:string 4:number:double 5:unsigned:uint64",
    "Contents": "1:truths:bool* 2:int32s:int32* 3:int64s:int64* 4:uint32s:uint32* "
    "5:uint64s:uint64* 6:floats:float* 7:doubles:double* 8:texts:bytes*",
    "Tensor": "1:name:string 2:datatype:string 3:shape:int64* 5:contents:Contents",
    "AskedOutput": "1:name:string",
    "InferRequest": "1:model_name:string 2:model_version:string 3:id:string "
    "4:parameters:Parameter* 5:inputs:Tensor* 6:outputs:AskedOutput* 7:raw:bytes*",
    "InferResponse": "1:model_name:string 2:model_version:string 3:id:string "
    "4:parameters:Parameter* 5:outputs:Tensor* 6:raw:bytes*",
}


def _build() -> dict[str, Any]:
    file = descriptor_pb2.FileDescriptorProto(name="demur.proto", package="demur", syntax="proto3")
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for number, field, written in (it.split(":") for it in fields.split()):
            kind = written.removesuffix("*")
            label = _Field.LABEL_OPTIONAL if kind == written else _Field.LABEL_REPEATED
            added = message.field.add(name=field, number=int(number), label=label)
            if kind in _MESSAGES:
                added.type, added.type_name = _Field.TYPE_MESSAGE, f".demur.{kind}"
            else:
                added.type = _Field.Type.Value(f"TYPE_{kind.upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return {
        name: message_factory.GetMessageClass(pool.FindMessageTypeByName(f"demur.{name}"))
        for name in _MESSAGES
    }


MESSAGES = _build()
