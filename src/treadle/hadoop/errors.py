"""Errors as a Java client must receive them: it makes an instance of the class that we name."""

from typing import Final

_YARN: Final = "org.apache.hadoop.yarn.exceptions."

# Never plain java.io.IOException, which clients retry for a quarter of an hour.
FAILED: Final = _YARN + "YarnException"
NO_APPLICATION: Final = _YARN + "ApplicationNotFoundException"
NO_ATTEMPT: Final = _YARN + "ApplicationAttemptNotFoundException"
NO_CONTAINER: Final = _YARN + "ContainerNotFoundException"
NOT_REGISTERED: Final = _YARN + "ApplicationMasterNotRegisteredException"
BAD_MASTER_REQUEST: Final = _YARN + "InvalidApplicationMasterRequestException"
BAD_ASK: Final = _YARN + "InvalidResourceRequestException"
BAD_RELEASE: Final = _YARN + "InvalidContainerReleaseException"
BAD_CONTAINER: Final = _YARN + "InvalidContainerException"
NOT_ENABLED: Final = _YARN + "YARNFeatureNotEnabledException"
DENIED: Final = "org.apache.hadoop.security.AccessControlException"
BAD_TOKEN: Final = "org.apache.hadoop.security.token.SecretManager$InvalidToken"
STANDBY: Final = "org.apache.hadoop.ipc.StandbyException"
TRY_AGAIN: Final = "org.apache.hadoop.ipc.RetriableException"
NO_METHOD: Final = "org.apache.hadoop.ipc.RpcNoSuchMethodException"
NO_PROTOCOL: Final = "org.apache.hadoop.ipc.RpcNoSuchProtocolException"


class JavaError(Exception):
    def __init__(self, java_class: str, message: str) -> None:
        super().__init__(message)
        self.java_class = java_class


class Malformed(ConnectionError):
    """Bytes that are not what Hadoop sends. They end their connection, and no other."""
