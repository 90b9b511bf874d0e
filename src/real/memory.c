/* Forwards the verbs for domains, regions, windows and device memory, and their imports. */
#include "fault/failing.h"
#include "real/context.h"
#include "real/refusals.h"

#define UNIMPORT(verb, op, type, name) \
	VB_FORWARD(void, verb, op, (name)->context, name, , (struct type * name), (name))

/* clang-format off */
VB_FORWARD(struct ibv_pd *, ibv_import_pd, import_pd, context, NULL, vb_fresh,
	   (struct ibv_context *context, uint32_t pd_handle), (context, pd_handle))
VB_FORWARD(struct ibv_mr *, ibv_import_mr, import_mr, pd->context, NULL, vb_fresh,
	   (struct ibv_pd *pd, uint32_t mr_handle), (pd, mr_handle))
VB_FORWARD(struct ibv_dm *, ibv_import_dm, import_dm, context, NULL, vb_fresh,
	   (struct ibv_context *context, uint32_t dm_handle), (context, dm_handle))
UNIMPORT(ibv_unimport_pd, unimport_pd, ibv_pd, pd)
UNIMPORT(ibv_unimport_mr, unimport_mr, ibv_mr, mr)
UNIMPORT(ibv_unimport_dm, unimport_dm, ibv_dm, dm)
VB_FORWARD_DESTROYER(ibv_dealloc_pd, dealloc_pd, ibv_pd, pd)
VB_FORWARD_DESTROYER(ibv_dereg_mr, dereg_mr, ibv_mr, mr)

VB_FORWARD_ENTRY(struct ibv_mr *, alloc_null_mr, alloc_null_mr, pd->context, NULL, vb_fresh,
		 (struct ibv_pd *pd), (pd))
VB_FORWARD_ENTRY(struct ibv_mr *, reg_dm_mr, reg_dm_mr, pd->context, NULL, vb_fresh,
		 (struct ibv_pd *pd, struct ibv_dm *dm, uint64_t offset, size_t length,
		  unsigned access), (pd, dm, offset, length, access))
VB_FORWARD_ENTRY(int, advise_mr, advise_mr, pd->context, NULL, ,
		 (struct ibv_pd *pd, enum ibv_advise_mr_advice advice, uint32_t flags,
		  struct ibv_sge *ranges, uint32_t count), (pd, advice, flags, ranges, count))
VB_FORWARD_DESTROYER_ENTRY(dealloc_td, dealloc_td, ibv_td)
VB_FORWARD_DESTROYER_ENTRY(close_xrcd, close_xrcd, ibv_xrcd)
VB_FORWARD_DESTROYER_ENTRY(free_dm, free_dm, ibv_dm)

VB_FORWARD_ENTRY(struct ibv_mw *, context.ops.alloc_mw, alloc_mw, pd->context, NULL, vb_fresh,
		 (struct ibv_pd *pd, enum ibv_mw_type type), (pd, type))
VB_FORWARD_DESTROYER_ENTRY(context.ops.dealloc_mw, dealloc_mw, ibv_mw)

VB_BOTTOM(struct ibv_pd *, vb_system(ibv_alloc_pd), alloc_pd, vb_fresh,
	  (struct ibv_context *context), (context))
/* clang-format on */

VB_EXPORT struct ibv_pd *ibv_alloc_pd(struct ibv_context *context)
{
	if (!vb_is_layered(context))
		return vb_system(ibv_alloc_pd)(context);
	VB_PASSAGE();
	/* librdmacm makes a PD as it takes a device into use. */
	vb_fault_spare(vb_cm_depth);

	struct ibv_pd *pd = vb_ops(context)->alloc_pd(context);

	vb_fault_spare(false);
	return pd;
}

/* An entry that makes an object from attributes, which the layers may not change. */
#define MAKER(type, op, attr_type, ...)                                                    \
	static struct type *top_##op(struct ibv_context *context, struct attr_type *attr)  \
	{                                                                                  \
		if (!vb_is_layered(context))                                               \
			return vb_system_table(context)->op(context, attr);                \
		VB_PASSAGE(.given = attr);                                                 \
		return vb_ops(context)->op(__VA_ARGS__);                                   \
	}                                                                                  \
	static struct type *make_##op(struct ibv_context *context)                         \
	{                                                                                  \
		VB_IN_SYSTEM;                                                              \
		return vb_fresh(vb_system_table(context)->op(context, vb_passage->given)); \
	}
#define MAKER_WITH_ATTRIBUTES(type, op, attr_type)                              \
	MAKER(type, op, attr_type, context, attr)                               \
	static struct type *bottom_##op(struct ibv_context *context,            \
					const struct attr_type *attr VB_UNUSED) \
	{                                                                       \
		return make_##op(context);                                      \
	}

MAKER(ibv_td, alloc_td, ibv_td_init_attr, context)
MAKER_WITH_ATTRIBUTES(ibv_pd, alloc_parent_domain, ibv_parent_domain_init_attr)
MAKER_WITH_ATTRIBUTES(ibv_xrcd, open_xrcd, ibv_xrcd_init_attr)
MAKER_WITH_ATTRIBUTES(ibv_dm, alloc_dm, ibv_alloc_dm_attr)

enum registration_form {
	PLAIN,
	WITH_IOVA,
	WITH_IOVA2,
};

static struct ibv_mr *call_reg_mr(enum registration_form form, struct ibv_pd *pd, void *address,
				  size_t length, uint64_t iova, unsigned access)
{
	VB_IN_SYSTEM;
	if (form == PLAIN)
		return vb_system(ibv_reg_mr)(pd, address, length, (int)access);
	if (form == WITH_IOVA)
		return vb_system(ibv_reg_mr_iova)(pd, address, length, iova, (int)access);
	return vb_system(ibv_reg_mr_iova2)(pd, address, length, iova, access);
}

static struct ibv_mr *bottom_reg_mr(struct ibv_pd *pd, void *address, size_t length, uint64_t iova,
				    unsigned access)
{
	struct ibv_mr *mr = call_reg_mr(vb_passage->form, pd, address, length, iova, access);

	if (!mr)
		vb_real_explain_registration(address, length, access);
	return vb_fresh(mr);
}

static struct ibv_mr *reg_mr(enum registration_form form, struct ibv_pd *pd, void *address,
			     size_t length, uint64_t iova, unsigned access)
{
	VB_PASSAGE(.form = form);
	return vb_is_layered(pd->context)
		       ? vb_ops(pd->context)->reg_mr(pd, address, length, iova, access)
		       : call_reg_mr(form, pd, address, length, iova, access);
}

VB_EXPORT struct ibv_mr *ibv_reg_mr(struct ibv_pd *pd, void *addr, size_t length, int access)
{
	return reg_mr(PLAIN, pd, addr, length, (uintptr_t)addr, (unsigned)access);
}

VB_EXPORT struct ibv_mr *ibv_reg_mr_iova(struct ibv_pd *pd, void *addr, size_t length,
					 uint64_t iova, int access)
{
	return reg_mr(WITH_IOVA, pd, addr, length, iova, (unsigned)access);
}

VB_EXPORT struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *addr, size_t length,
					  uint64_t iova, unsigned int access)
{
	return reg_mr(WITH_IOVA2, pd, addr, length, iova, access);
}

static int bottom_rereg_mr(struct ibv_mr *mr, int flags, struct ibv_pd *pd, void *address,
			   size_t length, unsigned access)
{
	VB_IN_SYSTEM;
	vb_passage->result = vb_system(ibv_rereg_mr)(mr, flags, pd, address, length, (int)access);
	/* With this code the region has changed, and only the old pages' fork mark has not. */
	if (!vb_passage->result || vb_passage->result == IBV_REREG_MR_ERR_DO_FORK_OLD)
		return 0;
	return errno ? errno : EINVAL;
}

VB_EXPORT int ibv_rereg_mr(struct ibv_mr *mr, int flags, struct ibv_pd *pd, void *addr,
			   size_t length, int access)
{
	if (!vb_is_layered(mr->context))
		return vb_system(ibv_rereg_mr)(mr, flags, pd, addr, length, access);
	VB_PASSAGE(.result = IBV_REREG_MR_ERR_CMD);
	errno = vb_ops(mr->context)->rereg_mr(mr, flags, pd, addr, length, (unsigned)access);
	return passage.result;
}

void vb_real_bottom_of_memory(struct ibv_context *context, struct vb_ops *ops)
{
	ops->alloc_pd = bottom_alloc_pd;
	ops->dealloc_pd = bottom_dealloc_pd;
	ops->import_pd = bottom_import_pd;
	ops->unimport_pd = bottom_unimport_pd;
	ops->alloc_parent_domain = bottom_alloc_parent_domain;
	ops->alloc_td = make_alloc_td;
	ops->dealloc_td = bottom_dealloc_td;
	ops->open_xrcd = bottom_open_xrcd;
	ops->close_xrcd = bottom_close_xrcd;
	ops->reg_mr = bottom_reg_mr;
	ops->reg_dm_mr = bottom_reg_dm_mr;
	ops->alloc_null_mr = bottom_alloc_null_mr;
	ops->rereg_mr = bottom_rereg_mr;
	ops->dereg_mr = bottom_dereg_mr;
	ops->import_mr = bottom_import_mr;
	ops->unimport_mr = bottom_unimport_mr;
	ops->advise_mr = bottom_advise_mr;
	ops->alloc_mw = bottom_alloc_mw;
	ops->bind_mw = context->ops.bind_mw;
	ops->dealloc_mw = bottom_dealloc_mw;
	ops->alloc_dm = bottom_alloc_dm;
	ops->free_dm = bottom_free_dm;
	ops->import_dm = bottom_import_dm;
	ops->unimport_dm = bottom_unimport_dm;
}

void vb_real_replace_memory_verbs(struct ibv_context *opened)
{
	VB_REPLACE(opened, alloc_parent_domain, top_alloc_parent_domain);
	VB_REPLACE(opened, alloc_td, top_alloc_td);
	VB_REPLACE(opened, dealloc_td, top_dealloc_td);
	VB_REPLACE(opened, open_xrcd, top_open_xrcd);
	VB_REPLACE(opened, close_xrcd, top_close_xrcd);
	VB_REPLACE(opened, reg_dm_mr, top_reg_dm_mr);
	VB_REPLACE(opened, alloc_null_mr, top_alloc_null_mr);
	VB_REPLACE(opened, advise_mr, top_advise_mr);
	VB_REPLACE(opened, alloc_dm, top_alloc_dm);
	VB_REPLACE(opened, free_dm, top_free_dm);
	VB_REPLACE(opened, context.ops.alloc_mw, top_alloc_mw);
	VB_REPLACE(opened, context.ops.bind_mw, vb_ops(opened)->bind_mw);
	VB_REPLACE(opened, context.ops.dealloc_mw, top_dealloc_mw);
}
