/*
 * The hostile card's `late-fetch` above a real device: a layer that holds posts back, so that the
 * device reads their buffers well after ibv_post_send() has returned.
 */
#pragma once

#include "base/layer.h"

vb_layer_attach vb_holding_attach;
