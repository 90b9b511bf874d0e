/*
 * Each context's chain of layers, through which a verb passes on its way to the provider.
 *
 * A layer is one function of the type vb_layer_attach. It replaces the operations that it cares
 * about, and each of those passes its call on through vb_below(). A layer that is off replaces
 * nothing, and so costs nothing.
 */
#pragma once

#include "base/foreign.h"
#include "base/provider.h"

/* `ops` starts as a copy of the table below. Returns 0 or an errno value. */
typedef int vb_layer_attach(struct ibv_context *context, struct vb_ops *ops);

/* Builds the chain of a context that its provider has just opened. On failure it is closed. */
int vb_chain_build(struct vb_context *context, struct vb_device *device,
		   vb_layer_attach *const layers[VB_LAYERS]);

/* The same, where `verbs` is not inside `context`. A layer may be NULL. */
int vb_chain_build_beside(struct vb_context *context, struct ibv_context *verbs,
			  const struct vb_insight *insight_or_null, int device_number,
			  vb_layer_attach *const layers[VB_LAYERS]);

/* Closes the context, through every layer. */
void vb_chain_close(struct ibv_context *context);

static inline const struct vb_ops *vb_below(struct ibv_context *context, enum vb_layer_place layer)
{
	return &vb_context_of(context)->chain.links[layer].below;
}

/* Never NULL, though its members may be. */
static inline const struct vb_insight *vb_insight_of(struct ibv_context *context)
{
	return vb_context_of(context)->chain.insight;
}

/* The result of vb_device_number(). */
static inline int vb_context_device_number(struct ibv_context *context)
{
	return vb_context_of(context)->chain.device_number;
}

enum vb_object_kind {
	VB_OBJECT_QP_EX,
	VB_OBJECT_CQ_EX,
	VB_OBJECT_WQ,
	VB_OBJECT_DM,
};

/*
 * Puts a layer's functions into a new object, wherever both have one. `object` may be NULL. If
 * there is no memory, its calls go past the layer.
 */
void vb_cover_object(struct ibv_context *context, enum vb_layer_place layer,
		     enum vb_object_kind kind, void *object, const struct vb_object_ops *ops);

VB_COLD const struct vb_object_ops *vb_find_object_below(struct vb_chain_link *link,
							 const void *object);

/* The functions below, if they are the same for all the context's objects. Otherwise NULL. */
static inline const struct vb_object_ops *vb_usual_below(struct ibv_context *context,
							 enum vb_layer_place layer)
{
	struct vb_chain_link *link = &vb_context_of(context)->chain.links[layer];

	return vb_unlikely(atomic_load_explicit(&link->has_unusual_objects, memory_order_relaxed))
		       ? NULL
		       : &link->usual;
}

/* The functions that vb_cover_object() found in the object. */
static inline const struct vb_object_ops *
vb_object_below(struct ibv_context *context, enum vb_layer_place layer, const void *object)
{
	const struct vb_object_ops *usual = vb_usual_below(context, layer);

	return usual ? usual
		     : vb_find_object_below(&vb_context_of(context)->chain.links[layer], object);
}
