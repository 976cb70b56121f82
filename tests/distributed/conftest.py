from tests.suites.conftest import jobs, llama, pictures, resnet, tiny  # noqa: F401
