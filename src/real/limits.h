/* A profile's lower limits on a real device: a layer that reports them and enforces them. */
#pragma once

#include "base/error.h"
#include "base/layer.h"

/* The objects that are counted in each context. */
enum vb_limited_kind {
	VB_LIMITED_PD,
	VB_LIMITED_MR,
	VB_LIMITED_CQ,
	VB_LIMITED_QP,
	VB_LIMITED_SRQ,
	VB_LIMITED_AH,
	VB_LIMITED_KINDS
};

/* Reads the profile, the first time. */
bool vb_real_limits_load(struct vb_error *error);

vb_layer_attach vb_real_limits_attach;

void vb_real_limits_lower(struct ibv_device_attr *attr);
