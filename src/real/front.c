/* A front has no code, only the libraries that it needs: see real/loading.c. */
typedef int vb_front_is_empty;
