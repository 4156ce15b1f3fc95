/* Native code for Python to call. With EMBEDS, it is a program that runs a script in itself. */
#include "burn.h"

BURNER(crunch)
BURNER(crunch_even)
BURNER(crunch_odd)

void work(double seconds) { burn_for(crunch, seconds); }
void work_even(void) { crunch_even(50000); __asm__ volatile(""); }
void work_odd(void) { crunch_odd(50000); __asm__ volatile(""); }

void call_back(void (*function)(void))
{
    function();
    __asm__ volatile(""); /* Or it would be a jump. */
}

#ifdef EMBEDS
#include <Python.h>

static PyObject *solver_step(PyObject *module, PyObject *seconds)
{
    work(PyFloat_AsDouble(seconds));
    Py_RETURN_NONE;
}

static PyObject *create_module(void)
{
    static PyMethodDef methods[] = {{"step", solver_step, METH_O}, {0}};
    static PyModuleDef module = {PyModuleDef_HEAD_INIT, "solver", 0, -1, methods};
    return PyModule_Create(&module);
}

__attribute__((noinline)) int run_deck(const char *path)
{
    return PyRun_SimpleFile(fopen(path, "r"), path) != 0;
}

int main(int argc, char **argv)
{
    PyImport_AppendInittab("solver", create_module);
    Py_Initialize();
    return run_deck(argv[1]) || Py_FinalizeEx();
}
#endif
