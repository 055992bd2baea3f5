"""For the services on either side of a job. It loads no Numba. docs/client.md is the manual."""

from olstream.client.coefficients import Coefficients
from olstream.client.errors import DeliveryFailed, InvalidObservation, NotIdentified
from olstream.client.fit import Fit
from olstream.client.producer import ObservationProducer

__all__ = [
    "Coefficients",
    "DeliveryFailed",
    "Fit",
    "InvalidObservation",
    "NotIdentified",
    "ObservationProducer",
]
