/* A Valgrind tool for x86-64 that logs every atomic write, for `just bench sharing`.
 *
 * A line has the thread, its count of instructions so far, the address, the kind of write, and the
 * instruction's own address. The kind is L if the write takes a mutex, Z if it leaves zero, as
 * releasing one does, and W otherwise. */

#include "pub_tool_basics.h"
#include "pub_tool_libcprint.h"
#include "pub_tool_machine.h"
#include "pub_tool_threadstate.h"
#include "pub_tool_tooliface.h"

/* Valgrind runs one thread at a time, so the running one's count can lie at a fixed address. */
static ULong instructions, of_thread[1024];

static void resume(ThreadId thread, ULong blocks) { instructions = of_thread[thread]; }
static void suspend(ThreadId thread, ULong blocks) { of_thread[thread] = instructions; }

static void log_write(Addr address, UWord old, UWord expected, UWord new, UWord size, UChar *code) {
    /* The mutexes of std and of parking_lot are taken by a cmpxchg of a small word from 0 to 1. */
    Bool is_cmpxchg = False;
    for (int at = 1; at < 3; at++)
        is_cmpxchg |= code[at] == 0x0f && (code[at + 1] & 0xfe) == 0xb0;
    char kind = is_cmpxchg && size <= 4 && old == 0 && new == 1 ? 'L' : new == 0 ? 'Z' : 'W';
    if (old == expected)
        VG_(printf)("%u %llu %lu %c %p\n", VG_(get_running_tid)(), instructions, address, kind, code);
}

static IRExpr *computed(IRSB *out, IRExpr *value) {
    IRTemp result = newIRTemp(out->tyenv, typeOfIRExpr(out->tyenv, value));
    addStmtToIRSB(out, IRStmt_WrTmp(result, value));
    return IRExpr_RdTmp(result);
}

static IRExpr *widened(IRSB *out, IRExpr *value) {
    IRType type = typeOfIRExpr(out->tyenv, value);
    IROp widen = type == Ity_I8 ? Iop_8Uto64 : type == Ity_I16 ? Iop_16Uto64 : Iop_32Uto64;
    return type == Ity_I64 ? value : computed(out, IRExpr_Unop(widen, value));
}

static void count(IRSB *out, HWord *uncounted) {
    IRExpr *at = mkIRExpr_HWord((HWord)&instructions);
    IRExpr *before = computed(out, IRExpr_Load(Iend_LE, Ity_I64, at));
    IRExpr *after = computed(out, IRExpr_Binop(Iop_Add64, before, mkIRExpr_HWord(*uncounted)));
    addStmtToIRSB(out, IRStmt_Store(Iend_LE, at, after));
    *uncounted = 0;
}

/* Valgrind has turned every atomic instruction into a compare-and-swap. */
static IRSB *instrument(VgCallbackClosure *closure, IRSB *in, const VexGuestLayout *layout,
                        const VexGuestExtents *extents, const VexArchInfo *arch, IRType guest,
                        IRType host) {
    IRSB *out = deepCopyIRSBExceptStmts(in);
    HWord uncounted = 0, code = 0;
    for (int index = 0; index < in->stmts_used; index++) {
        IRStmt *statement = in->stmts[index];
        if (statement->tag == Ist_IMark) {
            code = statement->Ist.IMark.addr;
            uncounted++;
        }
        if (statement->tag == Ist_Exit || statement->tag == Ist_CAS)
            count(out, &uncounted);
        addStmtToIRSB(out, statement);
        if (statement->tag == Ist_CAS) {
            IRCAS *cas = statement->Ist.CAS.details;
            HWord size = sizeofIRType(typeOfIRExpr(out->tyenv, cas->dataLo));
            IRExpr **arguments = mkIRExprVec_6(
                cas->addr, widened(out, IRExpr_RdTmp(cas->oldLo)), widened(out, cas->expdLo),
                widened(out, cas->dataLo), mkIRExpr_HWord(size), mkIRExpr_HWord(code));
            addStmtToIRSB(out, IRStmt_Dirty(unsafeIRDirty_0_N(0, "log_write", log_write, arguments)));
        }
    }
    count(out, &uncounted);
    return out;
}

static void begin(void) {}
static void end(Int status) {}

static void set_up(void) {
    VG_(details_name)("atomics");
    VG_(details_description)("a log of atomic writes");
    VG_(details_copyright_author)("");
    VG_(details_bug_reports_to)("");
    VG_(basic_tool_funcs)(begin, instrument, end);
    VG_(track_start_client_code)(resume);
    VG_(track_stop_client_code)(suspend);
}

VG_DETERMINE_INTERFACE_VERSION(set_up)
