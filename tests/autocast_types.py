"""Prints, as JSON, the type of each op's result under a GPU's autocast.

Run as a script, its tensors have no data, so they can be on a GPU and get PyTorch's own rules.
"""

import json

import torch
import torch.nn.functional as F
from torch._subclasses.fake_tensor import FakeTensorMode

# `v`, `m` and `b` have one, two and three axes, and `w` is always a matrix of float32.
CALLS = """
m@m; m@w; F.linear(m,w); torch.bmm(b,b); torch.mv(m,v); torch.addmm(m,m,m)
torch.addmv(v,m,v); torch.addr(m,v,v); torch.baddbmm(b,b,b); torch.addbmm(m,b,b)
torch.einsum('ij,jk',m,w); torch.einsum('ij->j',m); torch.linalg.multi_dot([m,m,m])
torch.linalg.vecdot(m,m); F.prelu(m,v); F.conv1d(b,b); F.conv2d(b.unsqueeze(0),b.unsqueeze(0))
F.conv_transpose1d(b,b); F.conv1d(b,b,padding='same'); torch.rnn_tanh_cell(m,m,m,m)
torch.addcmul(m,m,m); torch.addcmul(m,m,w); torch.addcdiv(m,m,w); torch.atan2(m,m)
torch.dot(v,v); torch.tensordot(m,w); torch.cross(m,m,dim=0); torch.bilinear(m,m,b,None)
F.layer_norm(m,(3,)); F.rms_norm(m,(3,)); F.group_norm(b,1); F.softmax(m,0); m.log_softmax(0)
m.softmax(0,dtype=torch.float16); m.sum(); m.sum(0); m.prod(); m.cumsum(0); m.mean(); m.norm()
m.exp(); m.log(); m**2; 2**m; m.rsqrt(); m.sqrt(); 1/m; m.tanh(); m.tan(); F.softplus(m)
F.gelu(m); F.silu(m); F.normalize(m); m.logsumexp(0); F.mse_loss(m,m); F.cross_entropy(m,m)
F.cosine_similarity(m,m); F.interpolate(b,scale_factor=2.0); F.pad(b,(1,1),'reflect')
F.avg_pool3d(b.unsqueeze(0),1); torch.cat([m,m]); torch.stack([m,w]); m.trace(); m+m; m*w; m.double()@m.double()
"""


def types():
    found = {}
    for dtype in (torch.float32, torch.bfloat16):
        shapes = {"v": (3,), "m": (3, 3), "b": (3, 3, 3)}
        names = {
            n: torch.ones(it, dtype=dtype, device="cuda") for n, it in shapes.items()
        }
        names |= {"w": torch.ones(3, 3, device="cuda"), "torch": torch, "F": F}
        for call in CALLS.strip().replace("\n", "; ").split("; "):
            with torch.autocast("cuda", dtype=torch.bfloat16):
                found[f"{call} of {dtype}"] = str(eval(call, names).dtype)
    return found


if __name__ == "__main__":
    torch.cuda.amp.common.amp_definitely_not_available = lambda: False
    torch.cuda.is_bf16_supported = lambda: True
    with FakeTensorMode():
        print(json.dumps(types()))
