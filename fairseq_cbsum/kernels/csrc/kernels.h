/* All kernels for one instruction set. The including file defines LANES and KERNELS. */

#include "vector.h"

#include "tile.h"

#include "attention.h"
#include "cell.h"
#include "matmul.h"

#include "decoder.h"
#include "lstm.h"
#include "screen.h"
#include "vocabulary.h"

const Kernels KERNELS = {
    PANEL, decoder, decoder_backward, logits, logits_backward, lstm, lstm_backward,
    quantize, quantize_row, screen, rescore, readout, matmul,
};
