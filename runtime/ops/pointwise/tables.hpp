// What pointwise adds to the tables. Its tensors are x, y and the operands of the shared steps.
#pragma once

#define FUSEJIT_KINDS_OF_pointwise(ROW) ROW(pointwise)
#define FUSEJIT_TENSORS_OF_pointwise(ROW)
#define FUSEJIT_SCALARS_OF_pointwise(ROW)
#define FUSEJIT_ARGS_OF_pointwise(ROW)
#define FUSEJIT_KEYS_OF_pointwise(ROW) ROW(expression, std::string, {})
