"""The real tritonclient and kserve, unchanged. See clients.py."""

import asyncio
import importlib
import json
import sys

import numpy as np


def _plain(tensor):
    return [
        value.decode() if isinstance(value, bytes) else value for value in tensor.ravel().tolist()
    ]


def triton(transport, address, model, inputs, key, context="{}"):
    """`inputs` maps names to a datatype and values. Only the last call has the `context`."""
    library = importlib.import_module(f"tritonclient.{transport}")
    from tritonclient.utils import InferenceServerException, triton_to_np_dtype

    client = library.InferenceServerClient(address)
    headers = {"authorization": f"Bearer {key}"}
    as_json = {"as_json": True} if transport == "grpc" else {}
    assert client.is_server_live() and client.is_server_ready()
    assert client.is_model_ready(model, headers=headers)
    assert not client.is_model_ready("absent", headers=headers)
    assert client.get_server_metadata(headers, **as_json)["name"] == "demur"
    assert model in str(client.get_model_repository_index(headers))
    metadata = client.get_model_metadata(model, headers=headers, **as_json)
    names = [output["name"] for output in metadata["outputs"]]

    def infer(model=model, headers=headers, form=None, **options):
        tensors = []
        for name, (datatype, values) in inputs.items():
            array = np.array(values, triton_to_np_dtype(datatype))
            tensors.append(library.InferInput(name, list(array.shape), datatype))
            tensors[-1].set_data_from_numpy(array, **(form or {}))
        outputs = form and [library.InferRequestedOutput(name, **form) for name in names]
        result = client.infer(model, tensors, outputs=outputs, headers=dict(headers), **options)
        arrays = {name: result.as_numpy(name) for name in names}
        return {name: _plain(array) for name, array in arrays.items() if array is not None}

    if transport == "http":
        answers = [
            infer(),
            infer(form={"binary_data": False}),
            infer(request_compression_algorithm="gzip"),
        ]
    else:
        answers = [infer(), infer(compression_algorithm="gzip", client_timeout=30)]
    answers.append(infer(parameters={"context": context, "on_bad_row": "abstain"}))
    refusals = []
    for fault in ({"model": "absent"}, {"headers": {}}, {"timeout": 1}):
        try:
            infer(**fault)
        except InferenceServerException as error:
            refusals.append([error.status(), error.message()])
    config = client.get_model_config(model, headers=headers, **as_json)
    return {"answers": answers, "refusals": refusals, "config": config.get("config", config)}


def kserve(url, grpc_address, model, rows, key):
    import kserve as library

    def request(binary):
        tensor = library.InferInput("input-0", list(np.shape(rows)), "FP32")
        tensor.set_data_from_numpy(np.array(rows, np.float32), binary_data=binary)
        return library.InferRequest(model, [tensor])

    async def calls():
        headers = {"authorization": f"Bearer {key}"}
        rest = library.InferenceRESTClient(library.RESTConfig(protocol="v2"))
        assert await rest.is_server_live(url) and await rest.is_server_ready(url)
        assert await rest.is_model_ready(url, model, headers=headers)
        replies = [
            await rest.infer(url, request(binary), model, dict(headers)) for binary in (False, True)
        ]
        grpc = library.InferenceGRPCClient(grpc_address)
        assert await grpc.is_server_ready()
        replies.append(await grpc.infer(request(True), headers=list(headers.items())))
        return [
            {output.name: _plain(output.as_numpy()) for output in reply.outputs}
            for reply in replies
        ]

    return asyncio.run(calls())


def kserve_schema(manifest):
    """Through the models that KServe generates from its schema, which drop unknown fields."""
    import kserve as library
    import kubernetes.client

    def fitted(value, kind):
        if kind.lower().startswith("list["):
            return [fitted(item, kind[5:-1]) for item in value]
        model = getattr(library.models, kind, None) or getattr(kubernetes.client, kind, None)
        if model is None:
            assert kind not in ("str", "int", "bool") or type(value).__name__ == kind, value
            return value
        known = {key: name for name, key in model.attribute_map.items() if key in value}
        fields = {key: fitted(value[key], model.openapi_types[name]) for key, name in known.items()}
        model(**{known[key]: item for key, item in fields.items()})  # checks what is required
        return fields

    return fitted(manifest, "V1beta1InferenceService")


def unpublished(compiled):
    """The methods, fields and enum values of a descriptor set that Triton's protocol lacks."""
    from google.protobuf import descriptor_pb2
    from tritonclient.grpc import model_config_pb2, service_pb2

    def fields(messages):
        for message in messages:
            yield from (f"{message.name}.{fact}" for fact in fields(message.nested_type))
            for field in message.field:
                kind = f"{field.label} {field.type} {field.type_name}"
                yield f"{message.name}.{field.name} {field.number} {kind}"

    def facts(file):
        methods = (method for service in file.service for method in service.method)
        values = (value for enum in file.enum_type for value in enum.value)
        for method in methods:
            yield f"{method.name} {method.input_type} {method.output_type}"
        yield from (f"{value.name} {value.number}" for value in values)
        yield from fields(file.message_type)

    parsed = descriptor_pb2.FileDescriptorProto.FromString
    files = [parsed(module.DESCRIPTOR.serialized_pb) for module in (service_pb2, model_config_pb2)]
    ours = set(facts(descriptor_pb2.FileDescriptorSet.FromString(bytes.fromhex(compiled)).file[0]))
    return len(ours), sorted(ours.difference(*map(facts, files)))


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*json.loads(sys.argv[2]))))
