"""Hardware decoding, straight through the driver's NVCUVID library.

PyAV demuxes, so this and the software decoder see the same packets. Parsing, decoding and copying
are compiled, and take many packets a call: at thousands of frames a second, handing the GIL
from thread to thread for each step would cost more than the rest of the pipeline.
"""

from cotenant.decoding.nvdec.decoder import NvdecDecoder, Parcel
from cotenant.decoding.nvdec.library import NvdecError
from cotenant.decoding.nvdec.loop import NOT_COPIED
from cotenant.decoding.nvdec.pool import destroy_idle_decoders

__all__ = ["NOT_COPIED", "NvdecDecoder", "NvdecError", "Parcel", "destroy_idle_decoders"]
