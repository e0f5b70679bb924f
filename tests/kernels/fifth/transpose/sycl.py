from tilewright.kernels.family import Family
from tilewright.kernels.plan import Launch, Plan, Pointer, Scalar, ceil_div
from tilewright.kernels.source import Source


class Plain(Family):
    name, language, source = "transpose_plain", "opencl", Source.beside(__file__, "transpose.cl")

    def unfit(self, problem, device):
        return None

    def params(self, problem, device):
        return {"GROUP": (8, 16)}

    def legal(self, problem, config, device):
        return True

    def launches(self, problem, config, device):
        args = (Pointer("a"), Pointer("out"), Scalar(problem.rows), Scalar(problem.columns))
        groups = (ceil_div(problem.columns, config["GROUP"]), problem.rows)
        return Plan((Launch("transpose", groups, (config["GROUP"], 1), args),))


FAMILIES = (Plain(),)
