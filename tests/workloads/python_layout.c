/* Prints the layout of the CPython whose headers it is built with, as opcollect has it. */
#define Py_BUILD_CORE
#include <Python.h>
#include <frameobject.h>
#include <internal/pycore_pystate.h>
#include <stddef.h>
#if PY_MINOR_VERSION >= 9
#include <internal/pycore_interp.h>
#include <internal/pycore_runtime.h>
#endif
#if PY_MINOR_VERSION >= 11
#include <internal/pycore_frame.h>
#endif
#if PY_MINOR_VERSION >= 14
#include <internal/pycore_interpframe_structs.h>
#endif

#define SHOW(name, value) printf("%s %zu\n", #name, (size_t)(value))
#define CODE(field) offsetof(PyCodeObject, field)
#define SAME(one, other) _Static_assert((one) == (other), #one)

SAME(offsetof(PyObject, ob_type), sizeof(PyObject) - 8);
SAME(offsetof(PyASCIIObject, length), sizeof(PyObject));
SAME(offsetof(PyASCIIObject, state), sizeof(PyObject) + 16);
SAME(offsetof(PyBytesObject, ob_sval), sizeof(PyObject) + 16);
#if PY_MINOR_VERSION >= 12
SAME(CODE(co_linetable) - CODE(co_version) < 80, 1);
SAME(FRAME_OWNED_BY_FRAME_OBJECT, 2);
#endif

int main(void)
{
    PyASCIIObject text = {.state = {.kind = 1, .compact = 1, .ascii = 1}};
    unsigned state = *(unsigned *)&text.state;
    if (state >> __builtin_ctz(state) != 031)
        return 1;
    SHOW(minor, PY_MINOR_VERSION);
    SHOW(object_header, sizeof(PyObject));
    SHOW(ascii_data, sizeof(PyASCIIObject));
    SHOW(wide_data, sizeof(PyCompactUnicodeObject));
    SHOW(kind_shift, __builtin_ctz(state));
    SHOW(first_interpreter, offsetof(_PyRuntimeState, interpreters.head));
    SHOW(next_interpreter, offsetof(PyInterpreterState, next));
    SHOW(next_thread, offsetof(PyThreadState, next));
    SHOW(thread_id, offsetof(PyThreadState, thread_id));
    SHOW(code_first_line, CODE(co_firstlineno));
    SHOW(code_file, CODE(co_filename));
#if PY_MINOR_VERSION < 11
    SHOW(first_thread, offsetof(PyInterpreterState, tstate_head));
    SHOW(thread_frame, offsetof(PyThreadState, frame));
    SHOW(frame_previous, offsetof(PyFrameObject, f_back));
    SHOW(frame_code, offsetof(PyFrameObject, f_code));
    SHOW(frame_instruction, offsetof(PyFrameObject, f_lasti));
    SHOW(code_name, CODE(co_name));
#else
    SHOW(first_thread, offsetof(PyInterpreterState, threads.head));
    SHOW(frame_previous, offsetof(_PyInterpreterFrame, previous));
    SHOW(code_name, CODE(co_qualname));
    SHOW(code_bytecode, CODE(co_code_adaptive));
#endif
#if PY_MINOR_VERSION < 10
    SHOW(code_lines, CODE(co_lnotab));
#else
    SHOW(code_lines, CODE(co_linetable));
#endif
#if PY_MINOR_VERSION == 11 || PY_MINOR_VERSION == 12
    SHOW(thread_frame, offsetof(PyThreadState, cframe));
    SHOW(cframe_frame, offsetof(_PyCFrame, current_frame));
    SHOW(cframe_previous, offsetof(_PyCFrame, previous));
    SHOW(frame_code, offsetof(_PyInterpreterFrame, f_code));
    SHOW(frame_instruction, offsetof(_PyInterpreterFrame, prev_instr));
#endif
#if PY_MINOR_VERSION == 11
    SHOW(frame_entry, offsetof(_PyInterpreterFrame, is_entry));
#elif PY_MINOR_VERSION >= 12
    SHOW(frame_entry, offsetof(_PyInterpreterFrame, owner));
#endif
#if PY_MINOR_VERSION >= 13
    SHOW(thread_frame, offsetof(PyThreadState, current_frame));
    SHOW(frame_code, offsetof(_PyInterpreterFrame, f_executable));
    SHOW(frame_instruction, offsetof(_PyInterpreterFrame, instr_ptr));
#endif
#if PY_MINOR_VERSION >= 14 && defined(Py_GIL_DISABLED)
    SHOW(frame_copy, offsetof(_PyInterpreterFrame, tlbc_index));
    SHOW(code_copies, CODE(co_tlbc));
#endif
    return 0;
}
