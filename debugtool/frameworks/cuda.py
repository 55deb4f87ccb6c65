"""CUDA and NCCL, and their twins HIP and RCCL."""

from debugtool.frameworks.facts import Call, Error, Framework

FRAMEWORK = Framework(
    calls=(
        Call("rendezvous", "", r"ncclCommInit\w*"),
        Call("finalize", "", r"ncclComm(Destroy|Finalize|Abort)"),
        Call("send", "", r"ncclSend"),
        Call("receive", "", r"ncclRecv"),
        Call("collective", "", r"nccl(All\w+|Broadcast|Reduce\w*|GroupEnd)"),
        Call("device", "", r"(cu|cuda|hip)(Stream|Device|Event|Ctx)Synchronize\w*"),
    ),
    errors=(Error("peer", r"ncclRemoteError|remote process exited|NCCL communicator was aborted"),),
    transport_libraries=(r"lib(?:[nr]ccl|cuda|amdhip)",),
    transport_functions=(r"nccl[A-Z]",),
)
